"""`gk.train`: the values of variables, saved so that training can go on."""
