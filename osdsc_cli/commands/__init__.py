"""One module for each command. They parse, call and print."""
