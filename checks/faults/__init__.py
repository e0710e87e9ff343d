"""Small models, one for each kind of fault that compilers of neural networks are known for."""
