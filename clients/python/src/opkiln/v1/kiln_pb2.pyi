from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ArgumentInfo(_message.Message):
    __slots__ = ["attribute", "decides_shape", "dtypes", "name", "optional", "own_dtype", "sequence", "variadic"]
    ATTRIBUTE_FIELD_NUMBER: _ClassVar[int]
    DECIDES_SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    OWN_DTYPE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    VARIADIC_FIELD_NUMBER: _ClassVar[int]
    attribute: str
    decides_shape: bool
    dtypes: _containers.RepeatedScalarFieldContainer[str]
    name: str
    optional: bool
    own_dtype: bool
    sequence: bool
    variadic: bool
    def __init__(self, name: _Optional[str] = ..., dtypes: _Optional[_Iterable[str]] = ..., optional: bool = ..., variadic: bool = ..., decides_shape: bool = ..., own_dtype: bool = ..., attribute: _Optional[str] = ..., sequence: bool = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ["f", "floats", "i", "ints", "s", "t"]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    F_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    I_FIELD_NUMBER: _ClassVar[int]
    S_FIELD_NUMBER: _ClassVar[int]
    T_FIELD_NUMBER: _ClassVar[int]
    f: float
    floats: _containers.RepeatedScalarFieldContainer[float]
    i: int
    ints: _containers.RepeatedScalarFieldContainer[int]
    s: str
    t: Tensor
    def __init__(self, i: _Optional[int] = ..., f: _Optional[float] = ..., s: _Optional[str] = ..., ints: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ..., t: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class AttributeInfo(_message.Message):
    __slots__ = ["choices", "default_value", "name", "optional", "type"]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    choices: _containers.RepeatedScalarFieldContainer[str]
    default_value: str
    name: str
    optional: bool
    type: str
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., default_value: _Optional[str] = ..., optional: bool = ..., choices: _Optional[_Iterable[str]] = ...) -> None: ...

class CacheStatus(_message.Message):
    __slots__ = ["bytes", "capacity_bytes", "entries", "evictions", "hits", "level", "misses"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_BYTES_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    EVICTIONS_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    MISSES_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    capacity_bytes: int
    entries: int
    evictions: int
    hits: int
    level: str
    misses: int
    def __init__(self, level: _Optional[str] = ..., entries: _Optional[int] = ..., bytes: _Optional[int] = ..., capacity_bytes: _Optional[int] = ..., hits: _Optional[int] = ..., misses: _Optional[int] = ..., evictions: _Optional[int] = ...) -> None: ...

class CallError(_message.Message):
    __slots__ = ["code", "findings", "message", "printed", "retry_after_ms"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PRINTED_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    code: int
    findings: _containers.RepeatedScalarFieldContainer[str]
    message: str
    printed: str
    retry_after_ms: int
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., retry_after_ms: _Optional[int] = ..., findings: _Optional[_Iterable[str]] = ..., printed: _Optional[str] = ...) -> None: ...

class Carry(_message.Message):
    __slots__ = ["input", "output"]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    input: str
    output: str
    def __init__(self, output: _Optional[str] = ..., input: _Optional[str] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ["data", "offset", "tensor"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    offset: int
    tensor: int
    def __init__(self, tensor: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class CompileRequest(_message.Message):
    __slots__ = ["assembly", "call", "explain", "graphviz", "plan_only"]
    ASSEMBLY_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    GRAPHVIZ_FIELD_NUMBER: _ClassVar[int]
    PLAN_ONLY_FIELD_NUMBER: _ClassVar[int]
    assembly: bool
    call: ExecuteRequest
    explain: bool
    graphviz: bool
    plan_only: bool
    def __init__(self, call: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., explain: bool = ..., assembly: bool = ..., plan_only: bool = ..., graphviz: bool = ...) -> None: ...

class CompileResponse(_message.Message):
    __slots__ = ["graphviz", "listings", "memory_bytes", "outputs", "stats"]
    GRAPHVIZ_FIELD_NUMBER: _ClassVar[int]
    LISTINGS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    graphviz: str
    listings: _containers.RepeatedCompositeFieldContainer[Listing]
    memory_bytes: int
    outputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    stats: Stats
    def __init__(self, outputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ..., memory_bytes: _Optional[int] = ..., listings: _Optional[_Iterable[_Union[Listing, _Mapping]]] = ..., graphviz: _Optional[str] = ...) -> None: ...

class DeleteGraphRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteGraphResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DeviceStatus(_message.Message):
    __slots__ = ["busy_seconds", "capacity_bytes", "name", "peak_bytes", "queue_depth", "resident_bytes", "soc", "unified_buffer_bytes", "used_bytes", "vector_cores"]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_BYTES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_DEPTH_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    UNIFIED_BUFFER_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    VECTOR_CORES_FIELD_NUMBER: _ClassVar[int]
    busy_seconds: float
    capacity_bytes: int
    name: str
    peak_bytes: int
    queue_depth: int
    resident_bytes: int
    soc: str
    unified_buffer_bytes: int
    used_bytes: int
    vector_cores: int
    def __init__(self, name: _Optional[str] = ..., soc: _Optional[str] = ..., vector_cores: _Optional[int] = ..., unified_buffer_bytes: _Optional[int] = ..., capacity_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., resident_bytes: _Optional[int] = ..., peak_bytes: _Optional[int] = ..., queue_depth: _Optional[int] = ..., busy_seconds: _Optional[float] = ...) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ["attrs", "engine", "graph", "inputs", "keep", "op", "out_dtype", "output_names", "outputs", "soc", "step", "time_kernels", "timeout_seconds", "trace", "ttl_seconds"]
    class AttrsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TIME_KERNELS_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    attrs: _containers.MessageMap[str, Attribute]
    engine: str
    graph: Graph
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    keep: bool
    op: str
    out_dtype: str
    output_names: _containers.RepeatedScalarFieldContainer[str]
    outputs: int
    soc: str
    step: Step
    time_kernels: bool
    timeout_seconds: float
    trace: bool
    ttl_seconds: float
    def __init__(self, op: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., attrs: _Optional[_Mapping[str, Attribute]] = ..., soc: _Optional[str] = ..., engine: _Optional[str] = ..., out_dtype: _Optional[str] = ..., outputs: _Optional[int] = ..., keep: bool = ..., ttl_seconds: _Optional[float] = ..., timeout_seconds: _Optional[float] = ..., graph: _Optional[_Union[Graph, _Mapping]] = ..., trace: bool = ..., time_kernels: bool = ..., output_names: _Optional[_Iterable[str]] = ..., step: _Optional[_Union[Step, _Mapping]] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ["outputs", "stats"]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    stats: Stats
    def __init__(self, outputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ...) -> None: ...

class ExternalFile(_message.Message):
    __slots__ = ["problem", "size"]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    problem: str
    size: int
    def __init__(self, size: _Optional[int] = ..., problem: _Optional[str] = ...) -> None: ...

class FileRange(_message.Message):
    __slots__ = ["file", "offset", "size"]
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    file: str
    offset: int
    size: int
    def __init__(self, file: _Optional[str] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class Filled(_message.Message):
    __slots__ = ["offset", "size", "tensor"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    offset: int
    size: int
    tensor: int
    def __init__(self, tensor: _Optional[int] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ["plans"]
    PLANS_FIELD_NUMBER: _ClassVar[int]
    plans: bool
    def __init__(self, plans: bool = ...) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ["caches", "compiles", "default_soc", "devices", "handles", "isa", "models", "plans", "replica", "threads", "uptime_seconds", "version"]
    CACHES_FIELD_NUMBER: _ClassVar[int]
    COMPILES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_SOC_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    ISA_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    PLANS_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    UPTIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    caches: _containers.RepeatedCompositeFieldContainer[CacheStatus]
    compiles: int
    default_soc: str
    devices: _containers.RepeatedCompositeFieldContainer[DeviceStatus]
    handles: int
    isa: str
    models: _containers.RepeatedCompositeFieldContainer[ModelStatus]
    plans: _containers.RepeatedCompositeFieldContainer[PlanStatus]
    replica: str
    threads: int
    uptime_seconds: float
    version: str
    def __init__(self, version: _Optional[str] = ..., replica: _Optional[str] = ..., uptime_seconds: _Optional[float] = ..., isa: _Optional[str] = ..., threads: _Optional[int] = ..., default_soc: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[DeviceStatus, _Mapping]]] = ..., caches: _Optional[_Iterable[_Union[CacheStatus, _Mapping]]] = ..., compiles: _Optional[int] = ..., handles: _Optional[int] = ..., plans: _Optional[_Iterable[_Union[PlanStatus, _Mapping]]] = ..., models: _Optional[_Iterable[_Union[ModelStatus, _Mapping]]] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ["inputs", "nodes", "outputs", "weights"]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[GraphInput]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedCompositeFieldContainer[GraphOutput]
    weights: _containers.RepeatedCompositeFieldContainer[GraphWeight]
    def __init__(self, inputs: _Optional[_Iterable[_Union[GraphInput, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[GraphOutput, _Mapping]]] = ..., weights: _Optional[_Iterable[_Union[GraphWeight, _Mapping]]] = ...) -> None: ...

class GraphInfo(_message.Message):
    __slots__ = ["bytes", "device", "hash", "inputs", "named_at_us", "names", "nodes", "outputs", "read_only", "version", "weight_bytes", "weights"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAMED_AT_US_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    device: str
    hash: str
    inputs: _containers.RepeatedCompositeFieldContainer[GraphInput]
    named_at_us: _containers.RepeatedScalarFieldContainer[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    nodes: int
    outputs: _containers.RepeatedCompositeFieldContainer[GraphOutput]
    read_only: bool
    version: int
    weight_bytes: int
    weights: int
    def __init__(self, hash: _Optional[str] = ..., names: _Optional[_Iterable[str]] = ..., inputs: _Optional[_Iterable[_Union[GraphInput, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[GraphOutput, _Mapping]]] = ..., nodes: _Optional[int] = ..., bytes: _Optional[int] = ..., weights: _Optional[int] = ..., weight_bytes: _Optional[int] = ..., device: _Optional[str] = ..., read_only: bool = ..., named_at_us: _Optional[_Iterable[int]] = ..., version: _Optional[int] = ...) -> None: ...

class GraphInput(_message.Message):
    __slots__ = ["dtype", "name", "optional", "sequence", "shape"]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    name: str
    optional: bool
    sequence: bool
    shape: ShapePattern
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Union[ShapePattern, _Mapping]] = ..., sequence: bool = ..., optional: bool = ...) -> None: ...

class GraphOutput(_message.Message):
    __slots__ = ["dtype", "name", "optional", "sequence", "shape"]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    name: str
    optional: bool
    sequence: bool
    shape: ShapePattern
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Union[ShapePattern, _Mapping]] = ..., sequence: bool = ..., optional: bool = ...) -> None: ...

class GraphWeight(_message.Message):
    __slots__ = ["name", "tensor"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    tensor: Tensor
    def __init__(self, name: _Optional[str] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class KernelTime(_message.Message):
    __slots__ = ["execute_ns", "nodes", "tiles"]
    EXECUTE_NS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    execute_ns: int
    nodes: _containers.RepeatedScalarFieldContainer[str]
    tiles: int
    def __init__(self, nodes: _Optional[_Iterable[str]] = ..., execute_ns: _Optional[int] = ..., tiles: _Optional[int] = ...) -> None: ...

class ListGraphsRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListGraphsResponse(_message.Message):
    __slots__ = ["graphs"]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    graphs: _containers.RepeatedCompositeFieldContainer[GraphInfo]
    def __init__(self, graphs: _Optional[_Iterable[_Union[GraphInfo, _Mapping]]] = ...) -> None: ...

class ListOperatorsRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListOperatorsResponse(_message.Message):
    __slots__ = ["operators"]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    operators: _containers.RepeatedCompositeFieldContainer[OperatorInfo]
    def __init__(self, operators: _Optional[_Iterable[_Union[OperatorInfo, _Mapping]]] = ...) -> None: ...

class Listing(_message.Message):
    __slots__ = ["text", "title"]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    text: str
    title: str
    def __init__(self, title: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class LoadGraphRequest(_message.Message):
    __slots__ = ["data", "name", "restores", "soc"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    name: str
    restores: Restore
    soc: str
    def __init__(self, name: _Optional[str] = ..., soc: _Optional[str] = ..., data: _Optional[bytes] = ..., restores: _Optional[_Union[Restore, _Mapping]] = ...) -> None: ...

class LoadOnnxRequest(_message.Message):
    __slots__ = ["check_only", "data", "files", "name", "override", "plugins", "restores", "size", "soc"]
    class PluginsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CHECK_ONLY_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OVERRIDE_FIELD_NUMBER: _ClassVar[int]
    PLUGINS_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    check_only: bool
    data: bytes
    files: _containers.RepeatedCompositeFieldContainer[ExternalFile]
    name: str
    override: _containers.RepeatedScalarFieldContainer[str]
    plugins: _containers.ScalarMap[str, str]
    restores: Restore
    size: int
    soc: str
    def __init__(self, name: _Optional[str] = ..., soc: _Optional[str] = ..., override: _Optional[_Iterable[str]] = ..., check_only: bool = ..., size: _Optional[int] = ..., data: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[ExternalFile, _Mapping]]] = ..., restores: _Optional[_Union[Restore, _Mapping]] = ..., plugins: _Optional[_Mapping[str, str]] = ...) -> None: ...

class LoadOnnxResponse(_message.Message):
    __slots__ = ["files", "loaded", "ranges", "weight_bytes"]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedScalarFieldContainer[str]
    loaded: PutGraphResponse
    ranges: _containers.RepeatedCompositeFieldContainer[FileRange]
    weight_bytes: int
    def __init__(self, files: _Optional[_Iterable[str]] = ..., ranges: _Optional[_Iterable[_Union[FileRange, _Mapping]]] = ..., weight_bytes: _Optional[int] = ..., loaded: _Optional[_Union[PutGraphResponse, _Mapping]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ["call_seconds", "calls", "failed_calls", "failure", "hash", "is_default", "name", "state", "version", "weight_bytes"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CALL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FAILED_CALLS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    call_seconds: float
    calls: int
    failed_calls: int
    failure: str
    hash: str
    is_default: bool
    name: str
    state: str
    version: int
    weight_bytes: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., state: _Optional[str] = ..., is_default: bool = ..., failure: _Optional[str] = ..., hash: _Optional[str] = ..., weight_bytes: _Optional[int] = ..., calls: _Optional[int] = ..., call_seconds: _Optional[float] = ..., failed_calls: _Optional[int] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ["attrs", "graphs", "inputs", "name", "op", "out_dtype", "outputs"]
    class AttrsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    class GraphsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Graph
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Graph, _Mapping]] = ...) -> None: ...
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    attrs: _containers.MessageMap[str, Attribute]
    graphs: _containers.MessageMap[str, Graph]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    name: str
    op: str
    out_dtype: str
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ..., attrs: _Optional[_Mapping[str, Attribute]] = ..., out_dtype: _Optional[str] = ..., graphs: _Optional[_Mapping[str, Graph]] = ...) -> None: ...

class OpenSharedMemoryRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class OpenSharedMemoryResponse(_message.Message):
    __slots__ = ["port", "proof", "socket", "ticket"]
    PORT_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    port: int
    proof: bytes
    socket: str
    ticket: bytes
    def __init__(self, socket: _Optional[str] = ..., port: _Optional[int] = ..., ticket: _Optional[bytes] = ..., proof: _Optional[bytes] = ...) -> None: ...

class OperatorInfo(_message.Message):
    __slots__ = ["attrs", "family", "inputs", "name", "outputs", "summary"]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    attrs: _containers.RepeatedCompositeFieldContainer[AttributeInfo]
    family: str
    inputs: _containers.RepeatedCompositeFieldContainer[ArgumentInfo]
    name: str
    outputs: _containers.RepeatedCompositeFieldContainer[ArgumentInfo]
    summary: str
    def __init__(self, name: _Optional[str] = ..., family: _Optional[str] = ..., summary: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[ArgumentInfo, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[ArgumentInfo, _Mapping]]] = ..., attrs: _Optional[_Iterable[_Union[AttributeInfo, _Mapping]]] = ...) -> None: ...

class PlanStatus(_message.Message):
    __slots__ = ["bytes", "hits", "key"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    HITS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    hits: int
    key: str
    def __init__(self, key: _Optional[str] = ..., hits: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ["buffer_capacity_bytes", "buffer_peak_bytes", "busy_cycles", "bytes_read", "bytes_written", "cores", "limiting_pipe", "lines", "printed", "scalar_fallbacks", "trace", "warnings"]
    class BusyCyclesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    BUFFER_CAPACITY_BYTES_FIELD_NUMBER: _ClassVar[int]
    BUFFER_PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    BUSY_CYCLES_FIELD_NUMBER: _ClassVar[int]
    BYTES_READ_FIELD_NUMBER: _ClassVar[int]
    BYTES_WRITTEN_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    LIMITING_PIPE_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    PRINTED_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    buffer_capacity_bytes: int
    buffer_peak_bytes: int
    busy_cycles: _containers.ScalarMap[str, int]
    bytes_read: int
    bytes_written: int
    cores: int
    limiting_pipe: str
    lines: _containers.RepeatedCompositeFieldContainer[SourceLine]
    printed: str
    scalar_fallbacks: _containers.RepeatedScalarFieldContainer[str]
    trace: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cores: _Optional[int] = ..., buffer_peak_bytes: _Optional[int] = ..., buffer_capacity_bytes: _Optional[int] = ..., limiting_pipe: _Optional[str] = ..., busy_cycles: _Optional[_Mapping[str, int]] = ..., scalar_fallbacks: _Optional[_Iterable[str]] = ..., trace: _Optional[str] = ..., bytes_read: _Optional[int] = ..., bytes_written: _Optional[int] = ..., lines: _Optional[_Iterable[_Union[SourceLine, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ..., printed: _Optional[str] = ...) -> None: ...

class PutGraphRequest(_message.Message):
    __slots__ = ["graph", "name", "restores", "soc"]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    graph: Graph
    name: str
    restores: Restore
    soc: str
    def __init__(self, graph: _Optional[_Union[Graph, _Mapping]] = ..., name: _Optional[str] = ..., soc: _Optional[str] = ..., restores: _Optional[_Union[Restore, _Mapping]] = ...) -> None: ...

class PutGraphResponse(_message.Message):
    __slots__ = ["graph", "replica"]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    graph: GraphInfo
    replica: str
    def __init__(self, graph: _Optional[_Union[GraphInfo, _Mapping]] = ..., replica: _Optional[str] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ["handles"]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, handles: _Optional[_Iterable[str]] = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ["released"]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    released: int
    def __init__(self, released: _Optional[int] = ...) -> None: ...

class Restore(_message.Message):
    __slots__ = ["hash", "named_at_us"]
    HASH_FIELD_NUMBER: _ClassVar[int]
    NAMED_AT_US_FIELD_NUMBER: _ClassVar[int]
    hash: str
    named_at_us: int
    def __init__(self, hash: _Optional[str] = ..., named_at_us: _Optional[int] = ...) -> None: ...

class SaveGraphRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class SaveGraphResponse(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ShapePattern(_message.Message):
    __slots__ = ["hint", "names", "sizes"]
    HINT_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    hint: bool
    names: _containers.RepeatedScalarFieldContainer[str]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ..., names: _Optional[_Iterable[str]] = ..., hint: bool = ...) -> None: ...

class SharedPlace(_message.Message):
    __slots__ = ["offset", "pending", "region", "size", "strides"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    offset: int
    pending: bool
    region: int
    size: int
    strides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, region: _Optional[int] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ..., strides: _Optional[_Iterable[int]] = ..., pending: bool = ...) -> None: ...

class SourceLine(_message.Message):
    __slots__ = ["busy_cycles", "file", "instructions", "line", "waiting_cycles"]
    BUSY_CYCLES_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    WAITING_CYCLES_FIELD_NUMBER: _ClassVar[int]
    busy_cycles: int
    file: str
    instructions: int
    line: int
    waiting_cycles: int
    def __init__(self, file: _Optional[str] = ..., line: _Optional[int] = ..., instructions: _Optional[int] = ..., busy_cycles: _Optional[int] = ..., waiting_cycles: _Optional[int] = ...) -> None: ...

class Stats(_message.Message):
    __slots__ = ["cache", "compile_ns", "cycles", "device", "execute_ns", "graph", "kernels", "profile", "queue_ns", "shared_products", "soc", "state", "tiles"]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    COMPILE_NS_FIELD_NUMBER: _ClassVar[int]
    CYCLES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_NS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_NS_FIELD_NUMBER: _ClassVar[int]
    SHARED_PRODUCTS_FIELD_NUMBER: _ClassVar[int]
    SOC_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    cache: str
    compile_ns: int
    cycles: int
    device: str
    execute_ns: int
    graph: str
    kernels: _containers.RepeatedCompositeFieldContainer[KernelTime]
    profile: Profile
    queue_ns: int
    shared_products: int
    soc: str
    state: str
    tiles: int
    def __init__(self, cache: _Optional[str] = ..., device: _Optional[str] = ..., soc: _Optional[str] = ..., tiles: _Optional[int] = ..., queue_ns: _Optional[int] = ..., compile_ns: _Optional[int] = ..., execute_ns: _Optional[int] = ..., cycles: _Optional[int] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., graph: _Optional[str] = ..., kernels: _Optional[_Iterable[_Union[KernelTime, _Mapping]]] = ..., state: _Optional[str] = ..., shared_products: _Optional[int] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ["after", "carry", "number", "state", "ttl_seconds"]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    CARRY_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TTL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    after: int
    carry: _containers.RepeatedCompositeFieldContainer[Carry]
    number: int
    state: str
    ttl_seconds: float
    def __init__(self, state: _Optional[str] = ..., carry: _Optional[_Iterable[_Union[Carry, _Mapping]]] = ..., number: _Optional[int] = ..., after: _Optional[int] = ..., ttl_seconds: _Optional[float] = ...) -> None: ...

class StreamRequest(_message.Message):
    __slots__ = ["batch", "call_id", "cancel", "chunks", "confirm", "destinations", "filled", "header"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    CONFIRM_FIELD_NUMBER: _ClassVar[int]
    DESTINATIONS_FIELD_NUMBER: _ClassVar[int]
    FILLED_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    batch: _containers.RepeatedScalarFieldContainer[bytes]
    call_id: int
    cancel: bool
    chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
    confirm: bool
    destinations: _containers.RepeatedCompositeFieldContainer[Tensor]
    filled: _containers.RepeatedCompositeFieldContainer[Filled]
    header: ExecuteRequest
    def __init__(self, call_id: _Optional[int] = ..., header: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ..., cancel: bool = ..., confirm: bool = ..., batch: _Optional[_Iterable[bytes]] = ..., destinations: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., filled: _Optional[_Iterable[_Union[Filled, _Mapping]]] = ...) -> None: ...

class StreamResponse(_message.Message):
    __slots__ = ["accepted", "batch", "call_id", "chunks", "error", "outputs", "stats", "wants_destinations"]
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    WANTS_DESTINATIONS_FIELD_NUMBER: _ClassVar[int]
    accepted: bool
    batch: _containers.RepeatedScalarFieldContainer[bytes]
    call_id: int
    chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
    error: CallError
    outputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    stats: Stats
    wants_destinations: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, call_id: _Optional[int] = ..., outputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ..., error: _Optional[_Union[CallError, _Mapping]] = ..., accepted: bool = ..., batch: _Optional[_Iterable[bytes]] = ..., wants_destinations: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["data", "dtype", "format", "handle", "int_values", "ori_format", "ori_shape", "sequence_length", "shape", "shared", "uint_values", "values"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    INT_VALUES_FIELD_NUMBER: _ClassVar[int]
    ORI_FORMAT_FIELD_NUMBER: _ClassVar[int]
    ORI_SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    UINT_VALUES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    dtype: str
    format: str
    handle: str
    int_values: _containers.RepeatedScalarFieldContainer[int]
    ori_format: str
    ori_shape: _containers.RepeatedScalarFieldContainer[int]
    sequence_length: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    shared: SharedPlace
    uint_values: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., format: _Optional[str] = ..., ori_shape: _Optional[_Iterable[int]] = ..., ori_format: _Optional[str] = ..., data: _Optional[bytes] = ..., values: _Optional[_Iterable[float]] = ..., int_values: _Optional[_Iterable[int]] = ..., uint_values: _Optional[_Iterable[int]] = ..., handle: _Optional[str] = ..., sequence_length: _Optional[int] = ..., shared: _Optional[_Union[SharedPlace, _Mapping]] = ...) -> None: ...
