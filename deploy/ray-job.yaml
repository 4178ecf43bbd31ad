# Scores a crawl on a cluster that lasts for this job. docs/deploying.md lists the secrets.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: forte-ray-score
spec:
  entrypoint: >-
    python /opt/forte-ray/jobs/score.py s3://crawl/shards
    --model s3://models/v1 --out s3://results/crawl --keep-columns url
  backoffLimit: 3 # each try resumes the last
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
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
                resources:
                  limits: {cpu: "32", memory: 64Gi, nvidia.com/gpu: 1}
