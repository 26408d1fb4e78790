# etcd, a coordinator and three workers on one machine. `deploy/up` makes the secrets and starts it.

x-hectare: &hectare
  image: ${HECTARE_IMAGE:-hectare}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Time to finish the provider calls that are running.
  stop_grace_period: 1h

x-worker: &worker
  <<: *hectare
  networks: [work]
  # Cloud credentials, as for a CI runner.
  env_file: workers.env
  environment:
    HECTARE_COORDINATOR: http://coordinator:7420
    HECTARE_WORKER_TOKEN: ${HECTARE_WORKER_TOKEN:?run deploy/up}
  # So that they can still deliver their results when all is being stopped.
  depends_on: [coordinator]

services:
  etcd:
    image: ${ETCD_IMAGE:-gcr.io/etcd-development/etcd:v3.5.21}
    restart: unless-stopped
    command:
      - etcd
      - --data-dir=/var/lib/etcd/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    networks: [store]
    volumes: ["etcd:/var/lib/etcd"]

  coordinator:
    <<: *hectare
    command: hectare-coordinator --listen 0.0.0.0:7420 --allow-plaintext --etcd http://etcd:2379
    environment:
      HECTARE_TOKEN: ${HECTARE_TOKEN:?run deploy/up}
      HECTARE_WORKER_TOKEN: ${HECTARE_WORKER_TOKEN:?run deploy/up}
      HECTARE_STATE_KEY: ${HECTARE_STATE_KEY:?run deploy/up}
    # It has no TLS, so it is for this machine only.
    ports: ["127.0.0.1:${HECTARE_PORT:-7420}:7420"]
    networks: [store, work]
    depends_on: [etcd]

  worker-1:
    <<: *worker
    command: hectare-worker --name worker-1 --work-dir /var/lib/hectare
    volumes: ["worker-1:/var/lib/hectare", "cache:/var/cache/hectare"]
  worker-2:
    <<: *worker
    command: hectare-worker --name worker-2 --work-dir /var/lib/hectare
    volumes: ["worker-2:/var/lib/hectare", "cache:/var/cache/hectare"]
  worker-3:
    <<: *worker
    command: hectare-worker --name worker-3 --work-dir /var/lib/hectare
    volumes: ["worker-3:/var/lib/hectare", "cache:/var/cache/hectare"]

networks:
  # Workers run their submitters' code, and have no way to etcd.
  store: { internal: true }
  work: {}

volumes:
  etcd: {}
  cache: {}
  worker-1: {}
  worker-2: {}
  worker-3: {}
