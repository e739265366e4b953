"""Infrastructure with no knowledge of music: components, registries, caches, files and parallel execution."""
