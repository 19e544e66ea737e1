"""What a model that calls tools needs from a turn, whichever framework runs it. It imports none of them."""
