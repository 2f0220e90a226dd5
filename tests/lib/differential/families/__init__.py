"""One module for each group of overloads. Importing it enrols them."""
