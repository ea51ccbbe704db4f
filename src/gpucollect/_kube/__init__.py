"""Kubernetes objects: how to get them, and what they say about accelerators."""
