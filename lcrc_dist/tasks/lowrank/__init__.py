"""The low-rank + sparse models as tasks: each holds out the units that its model can predict."""
