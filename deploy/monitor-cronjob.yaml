# Audits the server's traffic every hour. The pod holds its own Ray cluster, so no work outlives it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: forte-ray-monitor
spec:
  schedule: "17 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 1800
  jobTemplate:
    spec:
      backoffLimit: 0 # the next run resumes a failed one
      podReplacementPolicy: Failed
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: default # or one that has a role in your cloud, as with IRSA
          securityContext:
            runAsNonRoot: true
          containers:
            - name: monitor
              image: forte-ray:cpu
              command: [python, /opt/forte-ray/jobs/monitor.py]
              args:
                - s3://traffic/log
                - --model=s3://models/v1
                - --history=s3://audits/v1
                - --tolerance=0.01
                - --gate # drift, or a batch that is broken or too small to judge, fails the job
                - --no-thumbnails
                - --webhook=$(WEBHOOK)
              envFrom:
                - secretRef:
                    name: forte-ray-storage
                    optional: true
              env:
                - name: WEBHOOK
                  valueFrom:
                    secretKeyRef: {name: forte-ray-alerts, key: webhook}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: shared-memory
              emptyDir: {medium: Memory}
