"""The shipped experiments: one config file for each data set."""
