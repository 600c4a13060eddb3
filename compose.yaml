# Postgres, an S3 store and the service, for clients on this host. docs/guides/run-in-production.md says how to make .env.
name: warmstart

services:
  warmstart:
    build: .
    command: [serve, --host, 0.0.0.0, --config, /etc/warmstart.toml]
    environment:
      DATABASE_URL: postgres://warmstart:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/warmstart
      WARMSTART_ADMIN_KEY: ${WARMSTART_ADMIN_KEY:?set it in .env}
      WARMSTART_SECRET: ${WARMSTART_SECRET:?set it in .env}
      STORE_SECRET: ${STORE_SECRET:?set it in .env}
    volumes:
      - ./deploy/compose.toml:/etc/warmstart.toml:ro
    ports:
      - 127.0.0.1:8787:8787
    depends_on:
      postgres: { condition: service_healthy }
      store: { condition: service_healthy }
    stop_grace_period: 30s
    restart: unless-stopped

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: warmstart
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that makes the database at the first start listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, warmstart]
      interval: 2s
      retries: 30
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    command: >-
      server -s3 -s3.port.iceberg=0 -dir=/data -ip=127.0.0.1 -s3.ip.bind=0.0.0.0
      -volume.max=0 -master.volumeSizeLimitMB=1024
    environment:
      AWS_ACCESS_KEY_ID: warmstart
      AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?set it in .env}
    volumes:
      - store:/data
    ports:
      - 127.0.0.1:8333:8333
    healthcheck:
      # Healthy once the bucket is there, which this makes the first time.
      test:
        - CMD-SHELL
        - echo s3.bucket.list | weed shell | grep -q weights || { echo s3.bucket.create -name weights | weed shell; false; }
      interval: 5s
      timeout: 20s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  store:
