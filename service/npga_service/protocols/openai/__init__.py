"""OpenAI's embeddings protocol, for images."""
