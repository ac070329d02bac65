# Two replicas behind nginx on 127.0.0.1:50051, and Prometheus on 127.0.0.1:9090.
#
#   DATA=/srv/tensors docker compose -f deploy/compose/compose.yaml up --build
#
# To accept uploads, also set WRITABLE=1 and RUN_AS="$(id -u):$(id -g)".
name: tensorslice

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  # nginx and Prometheus find the replicas by looking this name up.
  tensorslice:
    <<: *locked-down
    build: ../..
    user: ${RUN_AS:-65532:65532}
    environment:
      TENSORSLICE_WRITABLE: ${WRITABLE:-0}
      TENSORSLICE_METRICS_LISTEN: 0.0.0.0:9090
    volumes:
      - type: bind
        source: ${DATA:?set DATA to the absolute path of the directory to serve}
        target: /data
        bind: {create_host_path: false}
    stop_grace_period: 20s
    deploy:
      replicas: 2
      resources:
        limits: {memory: 2G}

  nginx:
    <<: *locked-down
    image: nginx:1.30
    user: "101:101"
    entrypoint: [nginx, -e, stderr, -p, /tmp, -c, /etc/nginx/nginx.conf]
    tmpfs: [/tmp]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:50051:8080"]
    depends_on:
      tensorslice: {condition: service_healthy}

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    volumes: ["../monitoring:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

volumes:
  prometheus:
