"""Jacobian products of users' own models. Each framework is imported in one place."""
