"""`check`: a reading, a search over rates on a copy, and remedies that are tried there."""
