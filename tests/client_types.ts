/** `make lint` compiles this, which fails if client.js and client.d.ts differ in an export, a member or a type. */

import type * as declared from "../mekik_django/static/mekik/client.js";
import type * as written from "implementation";

/** As functions, not methods: TypeScript compares the parameters of methods loosely. */
type Strict<Member> = Member extends (...all: infer Given) => infer Result
  ? { parameters: Required<Given>; required: Given["length"]; result: Result }
  : Member;
type Members<Client> = { [Name in Exclude<keyof Client, keyof EventTarget>]: Strict<Client[Name]> };

interface Surface<Module extends { MekikClient: new (...all: any) => unknown }> {
  exports: keyof Module;
  statics: keyof Module["MekikClient"];
  parameters: Required<ConstructorParameters<Module["MekikClient"]>>;
  members: Members<InstanceType<Module["MekikClient"]>>;
}

export const nothingIsMissing = (surface: Surface<typeof written>): Surface<typeof declared> => surface;
export const nothingIsUndeclared = (surface: Surface<typeof declared>): Surface<typeof written> => surface;
