# The defaults are sized for a few CPU cores.
rules: []
