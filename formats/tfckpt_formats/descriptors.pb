
¥	
checkpoint.prototfckpt"ƒ
CheckpointState2
model_checkpoint_path (RmodelCheckpointPath;
all_model_checkpoint_paths (RallModelCheckpointPathsE
all_model_checkpoint_timestamps (RallModelCheckpointTimestamps8
last_preserved_timestamp (RlastPreservedTimestamp"ú
TrackableObjectGraph7
nodes (2!.tfckpt.TrackableObjectGraph.NodeRnodes?
Child
node_id (RnodeId

local_name (	R	localNamec
	Attribute
name (	Rname
	full_name (	RfullName%
checkpoint_key (	RcheckpointKey‘
Slot9
original_variable_node_id (RoriginalVariableNodeId
	slot_name (	RslotName1
slot_variable_node_id (RslotVariableNodeIdF
RegisteredSaver
name (	Rname
object_name (	R
objectName
Flag
value (Rvalueˆ
Node>
children (2".tfckpt.TrackableObjectGraph.ChildRchildrenF

attributes (2&.tfckpt.TrackableObjectGraph.AttributeR
attributesH
slot_variables (2!.tfckpt.TrackableObjectGraph.SlotRslotVariablesW
registered_saver (2,.tfckpt.TrackableObjectGraph.RegisteredSaverRregisteredSaverU
has_checkpoint_values (2!.tfckpt.TrackableObjectGraph.FlagRhasCheckpointValuesbproto3