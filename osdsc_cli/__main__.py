from osdsc_cli.main import main

main()
