"""The OpenAI-compatible API. Its routes are public; these modules are not."""
