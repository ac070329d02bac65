# Makes the replicas of compose.yaml serve a bucket in place of a directory:
#
#   DATA=s3://BUCKET/PREFIX docker compose -f deploy/compose/compose.yaml -f deploy/compose/bucket.yaml up
#
# The credentials and the endpoint are those of your shell, or of a .env file beside this one.
services:
  tensorslice:
    environment:
      TENSORSLICE_DATA: ${DATA}
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_ENDPOINT_URL:
    volumes: !reset []
