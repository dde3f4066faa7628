"""B: each family of basis functions, how it binds to data, and how bases combine."""
