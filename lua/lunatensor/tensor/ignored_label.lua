--- The label that losses and metrics skip, as in PyTorch.

return -100
