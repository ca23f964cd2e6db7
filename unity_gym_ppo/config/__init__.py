"""Typed settings, and ML-Agents' YAML into them."""
