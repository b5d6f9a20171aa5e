"use strict";
// Node.js 12 knows its built-in modules only without the prefix "node:".
const { prototype } = require("module");
const load = prototype.require;
prototype.require = function (name) {
  return load.call(this, name.replace(/^node:/, ""));
};
require("./main.js");
