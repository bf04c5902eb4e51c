# See docs/operating.md. POSTGRES_PASSWORD, PREFECT_PASSWORD, FMPIPE_JOBS, FMPIPE_JOB and FMPIPE_GID have no defaults.
name: fmpipe

x-fmpipe: &fmpipe
  image: fmpipe:cpu
  pull_policy: never
  init: true
  restart: unless-stopped

x-patience: &patience
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 3m

x-client: &client
  <<: *fmpipe
  # The jobs' secrets, such as PGPASSWORD and AWS's keys. As raw text, a value may hold $ and quotes.
  env_file:
    - {path: "${FMPIPE_SECRETS:-/dev/null}", format: raw}
  # The image's user is not the host's, so it writes to the jobs' folder as a member of its group.
  group_add: ["${FMPIPE_GID:?give the number of a group that may write to FMPIPE_JOBS}"]
  environment:
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: fmpipe:${PREFECT_PASSWORD:?choose a password for Prefect}
    PREFECT_UI_URL: http://127.0.0.1:4200
    PREFECT_RUNNER_SERVER_ENABLE: "true"
    PREFECT_RUNNER_SERVER_HOST: 127.0.0.1
    PREFECT_RUNNER_SERVER_PORT: "8080"
    PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
    PREFECT_WORKER_WEBSERVER_PORT: "8080"
    MLFLOW_TRACKING_URI: http://mlflow:5000
    FMPIPE_MLFLOW_UI: http://127.0.0.1:5000
    FMPIPE_WEBHOOK: ${FMPIPE_WEBHOOK:-}
  volumes:
    - ${FMPIPE_JOBS:?name the folder with the job file and its data}:/jobs
    - workspace:/home/mambauser/workspace
  depends_on:
    prefect: {condition: service_healthy}
    mlflow: {condition: service_healthy}
  healthcheck:
    <<: *patience
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/health')"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fmpipe
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fmpipe]

  prefect:
    <<: *fmpipe
    # The other services use the image that this one builds.
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://fmpipe@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: fmpipe:${PREFECT_PASSWORD:?choose a password for Prefect}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_UI_STATIC_DIRECTORY: /home/mambauser/ui
      # In memory, a restart would lose the leases and block their deployments for good.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_HOME: /home/mambauser/prefect
    volumes:
      - prefect:/home/mambauser/prefect
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/ready')"]

  mlflow:
    <<: *fmpipe
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg2://fmpipe@postgres:5432/mlflow
      - --artifacts-destination=/home/mambauser/artifacts
      # Without its own name here, /health passes while every other call from the runner is refused.
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes:
      - artifacts:/home/mambauser/artifacts
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health')"]

  runner:
    <<: *client
    command: [fmpipe, serve, "/jobs/${FMPIPE_JOB:?name the job file inside FMPIPE_JOBS}"]

  # Takes the runs of a job whose schedule.train_pool is "gpu".
  gpu-worker:
    <<: *client
    profiles: [gpu]
    image: fmpipe:cuda
    build: {context: .., dockerfile: docker/Dockerfile, args: {DEVICE: cuda}}
    command: [prefect, worker, start, --pool, gpu, --type, process, --limit, "1", --with-healthcheck]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

volumes:
  postgres:
  prefect:
  artifacts:
  workspace:
