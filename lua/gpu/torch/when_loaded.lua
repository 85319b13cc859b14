-- Adapting packages that a script may require before the bridge, after it, or never.

---@param name string
---@param adapt fun(package: any) is called once, as soon as the package is loaded
return function(name, adapt)
  if type(package.loaded[name]) == "table" then return adapt(package.loaded[name]) end
  local earlier = package.preload[name]
  package.preload[name] = function()
    package.preload[name], package.loaded[name] = earlier, nil
    local loaded = require(name)
    adapt(loaded)
    return loaded
  end
end
