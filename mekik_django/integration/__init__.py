"""Django, in the shape that the engine needs it: threads, forms, users and signals."""
