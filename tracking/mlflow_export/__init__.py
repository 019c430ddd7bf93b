"""The export of a sweep to MLflow: one experiment, one parent run per study and one child run per trial.

exporter, process         the driver's handle on the exporter process, and that process
synchronizer              the order in which runs are exported
trial_runs, study_runs    what a run contains, as the plain values of `entities`
model, views              a study's logged model, and the experiment's saved views
store                     the comparison of runs with what a store contains, using `run_state` and `ledger`
sqlite_store              bulk writes to the embedded store, which `database` creates and repairs
client_store              writes through MLflow's client, to any other store
ui, authentication        the server of `lcrc ui`
deletion                  the MLflow part of `lcrc delete`

Only `mlflow_internals` imports MLflow's private modules. Only `database`, `sqlite_store` and `deletion` know
its tables, and only `views` knows the state of its web pages.
"""
