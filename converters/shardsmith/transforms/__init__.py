"""Steps between a source and the encoder, each over a whole Arrow batch."""
