"""B as an operator. Each way to hold it is one `Design`, and `choice` picks among them by shape."""
