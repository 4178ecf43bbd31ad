# Serves the model that the text file s3://models/current names. docs/deploying.md lists the secrets.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: forte-ray
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    logging_config:
      enable_access_log: false
    applications:
      - name: forte-ray
        import_path: forte_ray:application
        args:
          model: s3://models/current
          log: s3://traffic/log
          replicas: 2
          shards: 1
          gpus_per_actor: 0.5 # which leaves room for an update's new replicas beside the old
        deployments:
          - name: Gateway
            ray_actor_options: {num_cpus: 2}
          - name: Shards-0
            ray_actor_options: {num_cpus: 1}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
      secretName: forte-ray-cluster
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
      template:
        spec:
          serviceAccountName: default # or one that has a role in your cloud, as with IRSA
          securityContext:
            runAsNonRoot: true
          containers:
            - name: head
              image: forte-ray:gpu
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void} # or it would see other pods' GPUs
              envFrom:
                - secretRef:
                    name: forte-ray-storage
                    optional: true
                - secretRef:
                    name: forte-ray-server
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: default # or one that has a role in your cloud, as with IRSA
            securityContext:
              runAsNonRoot: true
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: forte-ray:gpu
                envFrom:
                  - secretRef:
                      name: forte-ray-storage
                      optional: true
                  - secretRef:
                      name: forte-ray-server
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
