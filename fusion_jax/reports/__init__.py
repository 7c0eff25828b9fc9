"""Tables, plots and HTML pages. They take plain data, and know nothing of models."""
