"""B as an operator. Each fast route is one `Design`, and `choice` picks among them by shape."""
