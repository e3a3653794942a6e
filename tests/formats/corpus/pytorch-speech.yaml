apiVersion: "kubeflow.org/v1"
kind: PyTorchJob
metadata:
  name: speech
  namespace: research
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &trainer
        spec:
          containers:
            - name: pytorch
              image: example.com/speech:2
              command: [python, train.py]
              resources:
                limits:
                  nvidia.com/gpu: 2
    Worker:
      replicas: 3
      restartPolicy: OnFailure
      template: *trainer
