-- Rewording errors that pass through the module's Lua functions.

--- An error's cause, without the place and the native call that it starts with. A function written
--- in Lua puts the user's own call there.
---@param problem any
---@return string
return function(problem)
  return (tostring(problem):gsub("^[^\n]-:%d+: ", ""):gsub("^%l+[.:][%w.]+: ", ""))
end
