"""`gk.profile`: where the time of compiling and of running goes."""
