# serve deploy deploy/serve.yaml
# For a Ray cluster of your own. Its machines need FORTE_RAY_TOKEN in their environment.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1
  port: 8000
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: forte_ray:proxy_middleware
logging_config:
  enable_access_log: false
applications:
  - name: forte-ray
    import_path: forte_ray:application
    args:
      model: s3://models/current
      log: s3://traffic/log
