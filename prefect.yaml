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
    description: >-
      **Run a sweep.** Start this one yourself, with `spec` as the absolute path of a spec on the
      worker's machine. It runs the jobs that are missing and writes the results. On a schedule,
      also set `fresh`.
    entrypoint: prefect_sweep.flows.run_sweep
    work_pool: *work_pool

  - name: default
    description: >-
      **Keep detached sweeps going.** This one starts by itself, every five minutes. It submits and
      retries the jobs of sweeps that were run with `--detach`, and writes the results of those that
      have ended. It starts no new sweep.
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
    description: >-
      **Update a ledger of Ray jobs.** This one is only for those who keep such a ledger, and runs no
      sweep. Start it with `ledger` as the file's absolute path, or add a schedule with that.
    entrypoint: prefect_sweep.flows.sync_ledger
    work_pool: *work_pool
