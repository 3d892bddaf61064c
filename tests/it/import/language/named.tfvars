from_var_file = "named"
