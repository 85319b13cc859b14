---@meta
-- Type annotations for gpu.capture and its graphs.

--- Recorded work. Calling it replays the work.
---@class gpu.Graph
---@field free fun(graph: gpu.Graph)
---@overload fun()

---@class gpu
---@field capture fun(fn: function, ...: any): gpu.Graph, ...: any records, and does not run
