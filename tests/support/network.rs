//! Network namespaces with no way out.
