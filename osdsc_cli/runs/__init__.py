"""Running trials from this machine, and the folder that records them."""
