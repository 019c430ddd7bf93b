"""The Ray executor. Its modules, by the process that they run in:

driver:   executor, launcher, batch_map, host_calls
gateway:  gateway, pool, worker_group, dispatcher, scaling, memory_recovery, host_actors, cluster, local
worker:   actor

`messages` defines what the driver and the gateway exchange.
"""
