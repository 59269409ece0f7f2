# Deploy with `prefect deploy --all`. The flows are imported from the installed package, so a
# worker needs prefect-sweep and no copy of this folder.
name: prefect-sweep
build: null
push: null
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

definitions:
  work_pool: &work_pool
    name: sweeps

deployments:
  - name: default
    description: Runs the sweep whose spec is at the absolute path `spec`.
    entrypoint: prefect_sweep.flows.run_sweep
    work_pool: *work_pool

  - name: default
    description: Moves detached sweeps on, and writes the results of those that have ended.
    entrypoint: prefect_sweep.flows.advance_queue
    work_pool: *work_pool
    # Runs that pile up while the worker is away would all start at once, and one is enough.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - interval: 300
        slug: every-five-minutes

  - name: default
    description: Brings ledgers of Ray submissions up to date. Add a schedule with its parameters.
    entrypoint: prefect_sweep.flows.sync_ledger
    work_pool: *work_pool
