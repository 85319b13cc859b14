-- Puts a method in front of a layer's own, which runs whenever the new one returns nothing.

---@param class? table nil in an nn that is too old to have it
---@param name string
---@param method fun(self: table, input: any, gradOutput: any, scale: number?): any
return function(class, name, method)
  if not class then return end
  local own = class[name]
  class[name] = function(self, input, gradOutput, scale)
    return method(self, input, gradOutput, scale) or own(self, input, gradOutput, scale)
  end
end
