"""Every method besides the default: the papers' searches, solvers and labelers, and sparse features."""
