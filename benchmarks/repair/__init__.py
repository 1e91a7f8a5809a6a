"""How many failing networks each repair gets to train."""
