---@meta
-- Type annotations for the process group of gpu.distributed.

---@alias gpu.Combination "sum"|"mean"|"min"|"max"|"prod"

--- The processes of one job. Every rank must make the same calls in the same order.
---@class gpu.Group
---@field rank integer this process's number, from 1
---@field size integer how many processes there are
local Group = {}

--- Replaces each element by its combination over all ranks.
---@generic T: gpu.Tensor|number|table
---@param value T
---@param operation? gpu.Combination "sum" by default
---@return T
function Group:allReduce(value, operation) end

--- Replaces every rank's elements by the root's.
---@generic T: gpu.Tensor|number|table
---@param value T
---@param root? integer 1 by default
---@return T
function Group:broadcast(value, root) end

--- Gives every rank's tensor, stacked.
---@param tensor gpu.Tensor
---@return gpu.Tensor # with one more dimension: its entry r is rank r's tensor
function Group:allGather(tensor) end

--- Waits until every rank has called it, and for the current stream.
function Group:barrier() end
