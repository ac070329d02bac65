# Two replicas behind nginx on 127.0.0.1:50051, and Prometheus on 127.0.0.1:9090.
#
#   DATA=/srv/tensors docker compose -f deploy/compose/compose.yaml up --build
#
# To accept uploads, also set WRITABLE=1 and RUN_AS="$(id -u):$(id -g)". To serve a bucket, add
# bucket.yaml. To serve many files as one, set JOIN='era5=daily/*:time', with ';' between several.
# For Zarr, slices and the page on 127.0.0.1:8080, set HTTP=1.
#
# Or one server as a sidecar, which a job reaches through a socket in a shared volume:
#
#   DATA=/srv/tensors docker compose -f deploy/compose/compose.yaml run --build job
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
      TENSORSLICE_JOIN: ${JOIN:-}
      TENSORSLICE_METRICS_LISTEN: 0.0.0.0:9090
      TENSORSLICE_HTTP_LISTEN: ${HTTP:+0.0.0.0:8082}
    volumes:
      - &data
        type: bind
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
    ports: ["127.0.0.1:50051:8080", "127.0.0.1:${HTTP:+8080}:8081"]
    depends_on:
      tensorslice: {condition: service_healthy}

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.5.0
    volumes: ["../monitoring:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  sidecar:
    <<: *locked-down
    profiles: [sidecar]
    build: ../..
    network_mode: none
    environment:
      TENSORSLICE_LISTEN: 127.0.0.1:50051
      TENSORSLICE_JOIN: ${JOIN:-}
      TENSORSLICE_LOCAL_LISTEN: /run/tensorslice/socket
    volumes: [*data, "socket:/run/tensorslice"]

  # Put your own image here. It needs the server's group and the volume, and no network or data.
  job:
    profiles: [sidecar]
    build: ../..
    network_mode: none
    group_add: ["65532"]
    entrypoint: [tensorslice, --server, "local:/run/tensorslice/socket", ls]
    healthcheck: {disable: true}
    volumes: ["socket:/run/tensorslice"]
    depends_on:
      sidecar: {condition: service_healthy}

volumes:
  prometheus:
  socket:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=65532,gid=65532,mode=0750,size=1m"}
