"""The fields of the Kubernetes types that Muster checks offline.

Each field is `name:type`, and text where the type is left out. A type is `int`, `bool`, `quantity`,
`any`, another entry of this table, a `[list]` or a `{mapping}`. `any` is left to the API server.
"""

_AFFINITY = (
    "requiredDuringSchedulingIgnoredDuringExecution:{} "
    "preferredDuringSchedulingIgnoredDuringExecution:{}"
)

_TABLE = {
    "PodTemplate": "metadata:Metadata spec:PodSpec",
    "Metadata": """
        name generateName namespace labels:{text} annotations:{text} finalizers:[text]
        uid:any resourceVersion:any generation:any creationTimestamp:any deletionTimestamp:any
        deletionGracePeriodSeconds:any ownerReferences:any managedFields:any selfLink:any
    """,
    "PodSpec": """
        activeDeadlineSeconds:int affinity:Affinity automountServiceAccountToken:bool
        containers:[Container] dnsConfig:Dns dnsPolicy enableServiceLinks:bool
        ephemeralContainers:[{any}] hostAliases:[{any}] hostIPC:bool hostNetwork:bool hostPID:bool
        hostUsers:bool hostname hostnameOverride imagePullSecrets:[{text}]
        initContainers:[Container] nodeName nodeSelector:{text} os:{text} overhead:{quantity}
        preemptionPolicy priority:int priorityClassName readinessGates:[{text}]
        resourceClaims:[{any}] resources:Resources restartPolicy runtimeClassName schedulerName
        schedulingGates:[{text}] securityContext:PodSecurity serviceAccount serviceAccountName
        setHostnameAsFQDN:bool shareProcessNamespace:bool subdomain
        terminationGracePeriodSeconds:int tolerations:[Toleration]
        topologySpreadConstraints:[Spread] volumes:[Volume]
    """,
    "Container": """
        args:[text] command:[text] env:[Variable] envFrom:[VariableSource] image imagePullPolicy
        lifecycle:{any} livenessProbe:Probe name ports:[Port] readinessProbe:Probe
        resizePolicy:[{text}] resources:Resources restartPolicy restartPolicyRules:[{any}]
        securityContext:Security startupProbe:Probe stdin:bool stdinOnce:bool
        terminationMessagePath terminationMessagePolicy tty:bool volumeDevices:[{text}]
        volumeMounts:[Mount] workingDir
    """,
    "Dns": "nameservers:[text] options:[{text}] searches:[text]",
    "Resources": "claims:[{text}] limits:{quantity} requests:{quantity}",
    "Variable": "name value valueFrom:ValueSource",
    "ValueSource": """
        configMapKeyRef:{any} fieldRef:{text} fileKeyRef:{any} resourceFieldRef:{any}
        secretKeyRef:{any}
    """,
    "VariableSource": "configMapRef:{any} prefix secretRef:{any}",
    "Port": "containerPort:int hostIP hostPort:int name protocol",
    "Mount": "mountPath mountPropagation name readOnly:bool recursiveReadOnly subPath subPathExpr",
    "Probe": """
        exec:{[text]} failureThreshold:int grpc:{any} httpGet:{any} initialDelaySeconds:int
        periodSeconds:int successThreshold:int tcpSocket:{any} terminationGracePeriodSeconds:int
        timeoutSeconds:int
    """,
    "Security": """
        allowPrivilegeEscalation:bool appArmorProfile:any capabilities:any privileged:bool procMount
        readOnlyRootFilesystem:bool runAsGroup:int runAsNonRoot:bool runAsUser:int
        seLinuxOptions:any seccompProfile:any windowsOptions:any
    """,
    "PodSecurity": """
        appArmorProfile:any fsGroup:int fsGroupChangePolicy runAsGroup:int runAsNonRoot:bool
        runAsUser:int seLinuxChangePolicy seLinuxOptions:any seccompProfile:any
        supplementalGroups:[int] supplementalGroupsPolicy sysctls:[{text}] windowsOptions:any
    """,
    "Volume": """
        name configMap:{any} csi:{any} downwardAPI:{any} emptyDir:{any} ephemeral:{any}
        hostPath:{text} image:{any} nfs:{any} persistentVolumeClaim:ClaimSource projected:{any}
        secret:{any} awsElasticBlockStore:any azureDisk:any azureFile:any cephfs:any cinder:any
        fc:any flexVolume:any flocker:any gcePersistentDisk:any gitRepo:any glusterfs:any iscsi:any
        photonPersistentDisk:any portworxVolume:any quobyte:any rbd:any scaleIO:any storageos:any
        vsphereVolume:any
    """,
    "ClaimSource": "claimName readOnly:bool",
    "ClaimSpec": """
        accessModes:[text] dataSource:{any} dataSourceRef:{any} resources:Resources
        selector:Selector storageClassName volumeAttributesClassName volumeMode volumeName
    """,
    "Toleration": "effect key operator tolerationSeconds:int value",
    "Spread": """
        labelSelector:Selector matchLabelKeys:[text] maxSkew:int minDomains:int nodeAffinityPolicy
        nodeTaintsPolicy topologyKey whenUnsatisfiable
    """,
    "Affinity": "nodeAffinity:NodeAffinity podAffinity:PodAffinity podAntiAffinity:PodAffinity",
    "NodeAffinity": _AFFINITY.format("NodeSelector", "[NodePreference]"),
    "NodeSelector": "nodeSelectorTerms:[NodeTerm]",
    "NodePreference": "preference:NodeTerm weight:int",
    "NodeTerm": "matchExpressions:[Requirement] matchFields:[Requirement]",
    "PodAffinity": _AFFINITY.format("[PodTerm]", "[PodPreference]"),
    "PodPreference": "podAffinityTerm:PodTerm weight:int",
    "PodTerm": """
        labelSelector:Selector matchLabelKeys:[text] mismatchLabelKeys:[text]
        namespaceSelector:Selector namespaces:[text] topologyKey
    """,
    "Selector": "matchExpressions:[Requirement] matchLabels:{text}",
    "Requirement": "key operator values:[text]",
    "NodeSpec": """
        configSource:any externalID podCIDR podCIDRs:[text] providerID taints:[Taint]
        unschedulable:bool
    """,
    "Taint": "effect key timeAdded value",
    "NodeStatus": """
        addresses:any allocatable:{quantity} capacity:{quantity} conditions:[{text}] config:any
        daemonEndpoints:any features:any images:any nodeInfo:any phase runtimeHandlers:any
        volumesAttached:any volumesInUse:any
    """,
    "QuotaSpec": "hard:{quantity} scopeSelector:{any} scopes:[text]",
    "VolcanoQueueSpec": """
        affinity:QueueAffinity capability:{quantity} dequeueStrategy deserved:{quantity}
        extendClusters:any guarantee:Guarantee parent priority:int reclaimable:bool state type
        weight:int
    """,
    "Guarantee": "resource:{quantity}",
    "QueueAffinity": "nodeGroupAffinity:NodeGroups nodeGroupAntiAffinity:NodeGroups",
    "NodeGroups": _AFFINITY.format("[text]", "[text]"),
    "KubeQueueSpec": "priority:int priorityClassName queuePolicy",
}


def parse_fields(text: str) -> dict[str, str]:
    entries = (entry.partition(":") for entry in text.split())
    return {name: kind or "text" for name, _, kind in entries}


SHAPES = {name: parse_fields(text) for name, text in _TABLE.items()}
