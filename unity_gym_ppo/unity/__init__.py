"""Unity's side of things: the schema, the codec, players, side channels and recordings."""
