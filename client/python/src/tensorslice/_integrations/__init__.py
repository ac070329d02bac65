"""PyTorch, safetensors, xarray, dask and tqdm. Each library is imported only once it is used."""
